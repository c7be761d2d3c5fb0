"""Images, text and histograms, where several formats hold them alike."""
