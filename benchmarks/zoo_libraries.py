"""Jobs of zoo.py that are built from other libraries, each of which is imported when its job starts."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from naming import DEVICE
from torch import nn
from zoo_cases import BATCH, IS_SMALL, LAYERS, NODES, PIXELS, TOKENS, WIDTH, Case, in_float32, neighbours


def conformer() -> Case:
    """From sound, through a resampler and a mel spectrogram, with CTC."""
    import torchaudio

    front = nn.Sequential(
        torchaudio.transforms.Resample(24000, 16000),
        torchaudio.transforms.MelSpectrogram(n_mels=64),
        torchaudio.transforms.AmplitudeToDB(),
    ).to(DEVICE)
    width = WIDTH // 3 // 4 * 4
    encoder = torchaudio.models.Conformer(width, 4, 4 * width, LAYERS, 15)
    first, top = nn.Linear(64, width), nn.Linear(width, 32)
    sound, letters = torch.randn(BATCH, 240 * TOKENS), torch.randint(1, 32, (BATCH, TOKENS // 8))

    def loss() -> torch.Tensor:
        frames = in_float32(lambda: front(sound).mT / 20)()
        lengths = torch.full((BATCH,), frames.size(1), device=frames.device)
        scores = top(encoder(first(frames), lengths)[0]).float().log_softmax(-1).transpose(0, 1)
        return F.ctc_loss(scores, letters, [len(scores)] * BATCH, [letters.shape[1]] * BATCH)

    return nn.ModuleList([first, encoder, top]), loss


def phase_recovery() -> Case:
    """Griffin and Lim's algorithm: eight rounds of `stft` and `istft`."""
    import torchaudio

    magnitudes = torchaudio.transforms.Spectrogram(1024).to(DEVICE)(torch.randn(BATCH, 320 * TOKENS))
    recover = torchaudio.transforms.GriffinLim(1024, n_iter=8, rand_init=False).to(DEVICE).eval()
    return recover, lambda: recover(magnitudes).abs().mean()


def graph_network(name: str, is_sparse: bool = False, **options: int) -> Case:
    import torch_geometric

    sources = neighbours().flatten()
    edges = torch.stack([sources, torch.randint(NODES, sources.shape)])
    if is_sparse:
        edges = torch_geometric.utils.to_torch_csr_tensor(edges, size=NODES)
    features, labels = torch.randn(NODES, 64), torch.randint(40, (NODES,))
    model = getattr(torch_geometric.nn.models, name)(64, 64, 2, 40, **options)
    return model, in_float32(lambda: F.cross_entropy(model(features, edges), labels))


def graph_batches() -> Case:
    """Each step has a batch of small graphs with other numbers of nodes and edges."""
    from torch_geometric import nn as layers

    graphs, most = 4 * BATCH, 256 * BATCH
    features, places, labels = torch.randn(most, 64), torch.rand(2, 4 * most), torch.randint(10, (graphs,))
    sizes = itertools.cycle(torch.randint(most // 2, most, (1000, 2), device="cpu").tolist())
    network, top = layers.models.GraphSAGE(64, 128, 3, norm="batch_norm"), nn.Linear(128, 10)

    def loss() -> torch.Tensor:
        nodes, quarter = next(sizes)
        edges = (places[:, : 4 * quarter] * (nodes - 1)).long()
        owners = torch.arange(nodes, device=edges.device) * graphs // nodes
        pooled = layers.global_mean_pool(network(features[:nodes], edges), owners, graphs)
        return F.cross_entropy(top(pooled), labels)

    return nn.ModuleList([network, top]), in_float32(loss)


def gaussian_process(is_variational: bool) -> Case:
    """The exact one is solved by conjugate gradients, and the variational one by Cholesky in float64."""
    import gpytorch

    points = torch.randn(8 * TOKENS, 8)
    observed, likelihood = points.sum(1).sin(), gpytorch.likelihoods.GaussianLikelihood()

    class Process(gpytorch.models.ApproximateGP if is_variational else gpytorch.models.ExactGP):
        def __init__(self) -> None:
            if is_variational:
                belief = gpytorch.variational.CholeskyVariationalDistribution(TOKENS)
                super().__init__(gpytorch.variational.VariationalStrategy(self, points[:TOKENS], belief))
            else:
                super().__init__(points, observed, likelihood)
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=8))

        def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    model, measures = Process(), gpytorch.mlls
    if is_variational:
        fit = measures.VariationalELBO(likelihood, model, len(points))
    else:
        fit = measures.ExactMarginalLogLikelihood(likelihood, model)

    def loss() -> torch.Tensor:
        with (
            gpytorch.settings.max_cholesky_size(2 * TOKENS),
            gpytorch.settings.min_preconditioning_size(4 * TOKENS),
        ):
            return -fit(model(points), observed)

    return fit, in_float32(loss)


def timm_classifier(name: str) -> Case:
    import timm

    with torch.device("cpu"):
        model = timm.create_model(name)
    images, labels = torch.randn(2 * BATCH, 3, PIXELS, PIXELS), torch.randint(1000, (2 * BATCH,))
    return model.to(DEVICE), lambda: F.cross_entropy(model(images), labels)


def equivariant_convolution() -> Case:
    """Messages along the edges of a cloud of points, as tensor products with spherical harmonics."""
    from e3nn import o3

    nodes, channels = (16, 2) if IS_SMALL else (4096, 16)
    with torch.device("cpu"):
        state, harmonics = o3.Irreps(f"{channels}x0e + {channels}x1o"), o3.Irreps.spherical_harmonics(2)
        product = o3.FullyConnectedTensorProduct(state, harmonics, state, shared_weights=False)
        radial = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, product.weight_numel))
        model = nn.ModuleList([product, radial, top := o3.Linear(state, "0e")])
    places, features, energies = torch.randn(nodes, 3), torch.randn(nodes, state.dim), torch.randn(nodes, 1)
    sources, targets = torch.randint(nodes, (2, 16 * nodes))

    def loss() -> torch.Tensor:
        offsets = places[sources] - places[targets]
        directions = o3.spherical_harmonics(harmonics, offsets, normalize=True)
        messages = product(features[sources], directions, radial(offsets.norm(dim=1, keepdim=True)))
        return F.mse_loss(top(torch.zeros_like(features).index_add(0, targets, messages)), energies)

    return model.to(DEVICE), in_float32(loss)


CASES: dict[str, Callable[[], Case]] = {
    "torchaudio conformer": conformer,
    "torchaudio phase": phase_recovery,
    "geometric gcn": partial(graph_network, "GCN"),
    "geometric gat": partial(graph_network, "GAT", heads=4),
    "geometric csr gin": partial(graph_network, "GIN", True),
    "geometric batches": graph_batches,
    "gpytorch exact": partial(gaussian_process, False),
    "gpytorch variational": partial(gaussian_process, True),
    "timm regnet": partial(timm_classifier, "regnety_016"),
    "timm mobilevit": partial(timm_classifier, "mobilevit_xs"),
    "e3nn": equivariant_convolution,
}
