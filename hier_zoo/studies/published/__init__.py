"""Data files only. Being a package puts them in the wheel."""
