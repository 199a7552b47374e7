"""Why a port differs: the slips that people make, each tried on the reference until it gives the port's values."""
