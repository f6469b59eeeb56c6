"""Conversion of users' exports and published datasets to atomic files. Imports neither torch nor RecBole."""
