"""Measuring the pooled columns: their fences, moments, quantiles and scales."""
