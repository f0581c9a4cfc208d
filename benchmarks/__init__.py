"""Speed and accuracy targets. Run each as `python -m benchmarks.<topic>`."""
