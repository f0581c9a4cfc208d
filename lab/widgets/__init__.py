"""The only part of the lab that holds state: controls linked to views."""
