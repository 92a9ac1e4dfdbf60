"""No app can slow another. One app causes each load, while another app's instant tool is timed."""
