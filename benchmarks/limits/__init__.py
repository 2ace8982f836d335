"""Each input just past its limit, and at ten times its usual size. Run: python -m benchmarks.limits"""
