"""The Django project of a checkout: the package's defaults, and a place to override them."""
