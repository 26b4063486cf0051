"""Target policies, from every form in which a user or a scenario names one."""
