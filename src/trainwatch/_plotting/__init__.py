"""Arrays to a chart: buckets, smoothing, ticks. The only importer of plotext."""
