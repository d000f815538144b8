"""Transformations and checks of rules, one in each module. Most turn clauses into ordered repair's strata."""
