"""Text and images out to disk, to model cards and to the Hub. Only this package writes."""
