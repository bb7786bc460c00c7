"""Benchmarks that compute their values, for both the fake executor and real workers."""

CAST_AND_GEMM = {
    "casts.py": "SECONDS = 1.0",
    "gemm.py": "SECONDS = 1.0",
    "benchmarks/b.py": """
        import casts, gemm
        unit = "seconds"
        def track_cast(): return casts.SECONDS
        def track_gemm(n): return gemm.SECONDS
        track_gemm.params = [1, 2]
    """,
}
# The start of a module, in which `fails` raises on the given tries of the given revision.
FAILING = """
    import errno, os, sample, time

    def fails(name, on, tries):
        if sample.COST == on:
            with open(os.path.join(os.environ["COUNTS"], name), "a") as count:
                count.write("x")
                if count.tell() in tries:
                    raise OSError("a passing fault")
        return sample.COST
"""
