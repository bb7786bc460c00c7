"""fp8 rowwise GEMM, and grouped GEMM in fp8 and bf16."""
