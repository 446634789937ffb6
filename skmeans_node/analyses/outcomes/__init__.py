"""Outcomes by cluster: survival curves, and Cox, logistic and linear models that allow for the site."""
