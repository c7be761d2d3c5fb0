"""This package turns series into lines of styled text. Only it imports plotext.

`chart.draw` is the entry point. It reduces each series to one bucket per column (`downsampling`),
chooses the axes (`xaxis`, `yaxis`, `ticks`), and paints braille dots (`painter`, `raster`).
`panels` decides what goes on the chart of a run's metric.
"""
