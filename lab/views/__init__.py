"""Pure functions from traces, reports and timings to plotly figures and HTML."""
