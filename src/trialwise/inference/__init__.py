"""Methods of fitting, and the `Fit` that they return."""
