"""Graphs of users, items and their attributes, and the data sets that come with one."""
