"""Porting old source to the target: the table, the scan, and the changes that follow from them."""
