"""What every layer uses: errors, messages, units, limits and random numbers."""
