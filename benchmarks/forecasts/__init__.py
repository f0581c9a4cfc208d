"""lab.forecast against measured times, on kernels that the model was not developed on."""
