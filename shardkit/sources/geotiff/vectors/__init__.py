"""Vector files, for labels and for the area of interest. All but `finding` need the extra."""
