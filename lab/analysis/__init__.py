"""What a kernel does and what it costs, as plain data: traces, findings and compile reports."""
