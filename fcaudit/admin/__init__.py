"""The admin site, and what all its pages share. The pages themselves are in their features' folders."""
