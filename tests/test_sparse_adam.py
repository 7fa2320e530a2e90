import torch

from geodgs.train.footage import adam


def test_each_column_steps_as_torch_s_adam_would_over_its_own_gradients(device):
    random = torch.Generator().manual_seed(0)
    start, unit = torch.randn(3, 9, generator=random), torch.rand(1, 9, generator=random) + 0.5
    rates, betas = (0.1, 0.02, 0.3), (adam._MOMENTUM, adam._SQUARES)
    ours = adam.SparseAdam(start.clone().to(device), rates, unit.to(device), lengths=[1])
    entries = [[value.double() for value in column] for column in start.T]
    theirs = [torch.optim.Adam([{"params": [x]} for x in xs], 1, betas, 1e-30) for xs in entries]
    for step in range(12):
        chosen = slice(step % 3, 6) if step % 2 else torch.tensor([7, 0, 4], device=device)
        columns, share = torch.arange(9, device=device)[chosen].tolist(), 0.9**step
        grad = torch.randn(3, len(columns), generator=random) * 10.0 ** (step % 4 - 3)
        grad[:, step % 3] = 0  # taken, but hidden in this picture
        (ours.take(chosen) * grad.to(device)).sum().backward()
        ours.step(share)
        for column, own in zip(columns, grad.T.double(), strict=True):
            for row, group in enumerate(theirs[column].param_groups):
                group["lr"] = share * rates[row] * (float(unit[0, column]) if row == 1 else 1)
                entries[column][row].grad = own[row] if own.any() else None
            theirs[column].step()
    expected = torch.tensor(entries).T
    torch.testing.assert_close(ours.table.cpu().double(), expected, atol=1e-4, rtol=0)
    assert (expected != start).all(0).tolist() == [True] * 6 + [False, True, False]


def test_what_was_taken_only_to_be_looked_at_stays_put():
    ours = adam.SparseAdam(torch.ones(2, 4), (1, 1), torch.ones(1, 4))
    ours.take(slice(0, 4))
    ours.step(1)
    assert (ours.table == 1).all() and not ours.state.any()
