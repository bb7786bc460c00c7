"""Reading compiled GPU code. Nothing here needs a GPU, or imports torch or Triton."""
