"""What the CF conventions, and the usual names, say about the variables of an xarray Dataset."""
