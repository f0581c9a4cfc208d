"""A few programs of a full-size launch, run at small cost, for spot checks and forecasts."""
