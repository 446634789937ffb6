"""Measurements behind docs/. Run one from the checkout: python -m benchmarks.NAME"""
