"""What the names and places of files say: which are bands, dates and labels of which scene."""
