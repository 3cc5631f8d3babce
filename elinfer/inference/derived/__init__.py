"""Fits of functions of the parameters of another fit."""
