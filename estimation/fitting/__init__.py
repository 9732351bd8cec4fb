"""Finding the estimates: the surfaces that data define, and the optimizer that climbs them."""
