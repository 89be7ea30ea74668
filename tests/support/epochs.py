"""Batches of `Numbers` as plain lists."""


def real(batch):
    """The numbers in a batch's rows that are not filler."""
    return batch["number"][batch["__valid__"]].tolist()


def steps(loader):
    return [real(batch) for batch in loader]
