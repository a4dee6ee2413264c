"""Convert: flatten the rows in units of work, and settle the columns. Start at stage.py.

Planning, in the coordinator: arrangement, bands, small_folders, units.
One unit, in a worker: a reader (unit_, table_ or published_reader), unit_flattener, piece.
Correcting the plan: assumptions, measuring, layouts, schema_growth.
"""
