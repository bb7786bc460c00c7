from lowbit.tune.cli import app

if __name__ == "__main__":
    app(prog_name="python -m lowbit.tune")
