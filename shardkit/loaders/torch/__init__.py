"""PyTorch: a loader of tensors, and the pieces for a stock `DataLoader`."""

from shardkit.base.extras import needs

with needs("torch"):
    from shardkit.loaders.torch.dataset import TorchDataset
    from shardkit.loaders.torch.loader import TorchLoader
    from shardkit.loaders.torch.sampler import BatchSampler

__all__ = ["BatchSampler", "TorchDataset", "TorchLoader"]
