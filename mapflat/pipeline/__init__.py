"""The six stages that a dataset goes through. `run.py` calls them in this order.

    Stage        In the Dagster UI       Its result
    discover     source_schema           the parts to read, and their unified schema
    sample       sampled_keys            a guess at the layout
    convert      converted_parts         encoded pieces in staging, and the flat columns
    consolidate  consolidated_dataset    the new files, not yet in place
    validate     that asset's checks     the four checks on those files
    publish      published_dataset       the files in place, and an audit entry

Each stage is a function from the records of those before it to its own. In a folder, that
function is in `stage.py`.
"""
