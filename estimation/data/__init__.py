"""What the estimator may ask of data, and how rows answer."""
