"""The admin's page of what guards each tool, and of the suggestions that a person can accept, observe or dismiss."""
