"""Datasets with state, under several workers: the right rows, and side by side where possible."""

import csv
import functools
import gzip
import io
import itertools
import mmap
import os
import random
import sqlite3
import tarfile
import threading
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import data
from frazil.tensor.data import transforms as T

SIZE = 48
TEXT = "".join(f"{i:03}\n" for i in range(SIZE))
RUNNING, COMPANY = set(), []
GLOBAL_FILE = None


def pause():
    """Lets other workers in, and notes whether one came."""
    # Through globals(), since a loader would see these two change.
    running, company = globals()["RUNNING"], globals()["COMPANY"]
    running.add(threading.get_ident())
    time.sleep(0.001)
    company.append(len(running) > 1)
    running.discard(threading.get_ident())


@pytest.fixture(autouse=True)
def no_company():
    COMPANY.clear()


@pytest.fixture
def files(tmp_path):
    path = tmp_path / "rows"
    path.write_text(TEXT)
    with ExitStack() as stack:
        yield SimpleNamespace(
            path=path,
            keep=stack.enter_context,
            open=lambda *args, **options: stack.enter_context(open(path, *args, **options)),
        )


def read_row(file, index):
    file.seek(4 * index)
    pause()
    return int(file.read(4))


class Rows(data.Dataset):
    """`read(self, index)` gives the index back, if nothing disturbs it."""

    def __init__(self, read, **attributes):
        vars(self).update(attributes, read=read)

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return self.read(self, index)


class Reader:
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return read_row(self.file, index)


def over(file):
    return Rows(lambda self, i: read_row(self.file, i), file=file)


def through(place, key, index):
    place[key] = index
    pause()
    return int(place[key])


def opened_late(self, index):
    if self.file is None:
        self.file = io.StringIO(TEXT)
    return read_row(self.file, index)


def shards_opened_late(self, index):
    return read_row(self.shards.setdefault(index % 2, io.StringIO(TEXT)), index)


def cached(self, index):
    pause()
    return self.cache.setdefault(index, index)


def from_descriptor(self, index):
    os.lseek(self.descriptor, 4 * index, os.SEEK_SET)
    pause()
    return int(os.read(self.descriptor, 4))


def from_cursor(self, index):
    self.cursor.execute("select ?", (index,))
    pause()
    return self.cursor.fetchone()[0]


def from_table(self, index):
    self.file.seek(4 * index)
    pause()
    return int(next(self.table)[0])


def deleted(files):
    file = files.open("rb")
    files.path.unlink()
    return over(file)


def closed_over(files):
    file = files.open("rb")
    return Rows(lambda self, i: (file.seek(4 * i), pause(), int(self.file.read(4)))[2], file=file)


def as_global(files):
    global GLOBAL_FILE
    GLOBAL_FILE = files.open("rb")
    return Rows(lambda self, i: read_row(GLOBAL_FILE, i))


def memoized(files):
    handle = functools.cache(lambda: io.StringIO(TEXT))
    return Rows(lambda self, i: read_row(handle(), i))


def compressed(files):
    files.path.write_bytes(gzip.compress(TEXT.encode()))
    return files.keep(gzip.open(files.path))


def tarred(files):
    with tarfile.open(files.path.with_suffix(".tar"), "w") as archive:
        archive.add(files.path, "rows")
    archive = files.keep(tarfile.TarFile(files.path.with_suffix(".tar")))
    return Rows(lambda self, i: read_row(self.archive.extractfile("rows"), i), archive=archive)


def zipped(files):
    with zipfile.ZipFile(files.path, "w") as archive:
        archive.writestr("rows", TEXT)
    archive = files.keep(zipfile.ZipFile(files.path))
    return Rows(lambda self, i: read_row(io.BytesIO(self.archive.read("rows")), i), archive=archive)


def scratch(place, key=0):
    return Rows(lambda self, i: through(self.place, key, i), place=place)


SIDE_BY_SIDE = {
    "bytes": lambda files: over(io.BytesIO(TEXT.encode())),
    "binary": lambda files: over(files.open("rb")),
    "raw": lambda files: over(files.open("rb", buffering=0)),
    "text": lambda files: over(files.open()),
    "deleted": deleted,
    "any class": lambda files: Reader(files.open("rb")),
    "helper": lambda files: Rows(lambda s, i: s.all["a"][0][i], all={"a": (Reader(files.open()),)}),
    "method": lambda files: Rows(lambda s, i: s.get(i), get=Reader(files.open()).__getitem__),
    "subset": lambda files: data.Subset(data.ConcatDataset([over(files.open())]), range(SIZE)),
    "opened late": lambda files: data.Subset(Rows(opened_late, file=None), range(SIZE)),
    "attribute": lambda files: Rows(lambda self, i: through(vars(self), "index", i)),
    "cache": lambda files: Rows(cached, cache={}, root=Path("a"), table=np.zeros((9, 9)), f=np.exp),
    "constants": lambda files: Rows(cached, cache={}, all=(ft.float32, slice(2), ..., {}.keys())),
    "zip": zipped,
}
ONE_AT_A_TIME = {
    "closure": closed_over,
    "global": as_global,
    "class": lambda files: type("Shared", (Rows,), {"file": files.open()})(over(None).read),
    "memoized": memoized,
    "shards": lambda files: Rows(shards_opened_late, shards={}),
    "never seeks": lambda files: Rows(lambda self, i: int(self.file.readline()), file=files.open()),
    "writable": lambda files: over(files.open("r+b")),
    "newline": lambda files: over(files.open(newline="")),
    "gzip": lambda files: over(compressed(files)),
    "tar": tarred,
    "mmap": lambda files: over(files.keep(mmap.mmap(files.open("r+b").fileno(), 0))),
    "descriptor": lambda files: Rows(from_descriptor, descriptor=files.open().fileno()),
    "cursor": lambda files: Rows(
        from_cursor, cursor=sqlite3.connect(":memory:", check_same_thread=False).cursor()
    ),
    "csv": lambda files: Rows(from_table, file=(file := files.open()), table=csv.reader(file)),
    "list": lambda files: scratch([0]),
    "dict": lambda files: scratch({}),
    "array": lambda files: scratch(np.zeros((500, 500)), (0, 0)),
    "tensor": lambda files: scratch(ft.zeros(3)),
    "buffer": lambda files: scratch(bytearray(9)),
    "object": lambda files: Rows(lambda s, i: through(vars(s.o), "i", i), o=SimpleNamespace()),
}


def epoch(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("name", SIDE_BY_SIDE | ONE_AT_A_TIME)
def test_workers_do_not_mix_up_rows(name, batch_size, files, caplog):
    loader = data.DataLoader((SIDE_BY_SIDE | ONE_AT_A_TIME)[name](files), batch_size, num_workers=3)
    assert epoch(loader) == list(range(SIZE))
    assert any(COMPANY) == (name in SIDE_BY_SIDE)
    assert len(caplog.records) == (name in ONE_AT_A_TIME)


class Shard:
    """Keeps eight rows in memory."""

    def __init__(self):
        self.number = self.rows = None

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.fetch(index // 8)
        pause()
        return self.rows[index % 8]

    def fetch(self, number):
        if self.number != number:
            self.number, self.rows = number, range(8 * number, 8 * number + 8)


def shard_in_a_dict(self, index):
    if self.kept["number"] != index // 8:
        self.kept["number"] = index // 8
    pause()
    return 8 * self.kept["number"] + index % 8


def shard_that_evicts(self, index):
    if index // 8 not in self.kept:
        self.kept.clear()
        self.kept[index // 8] = index // 8 * 8
    pause()
    return self.kept[index // 8] + index % 8


def shard_in_a_closure():
    number = None

    def read(self, index):
        nonlocal number
        number = index // 8
        pause()
        return 8 * number + index % 8

    return Rows(read)


def frames():
    Image, file = pytest.importorskip("PIL.Image"), io.BytesIO()
    first, *rest = (Image.new("L", (1, 1), i) for i in range(SIZE))
    first.save(file, "TIFF", save_all=True, append_images=rest)
    return Rows(
        lambda s, i: (s.stack.seek(i), pause(), s.stack.getpixel((0, 0)))[2], stack=Image.open(file)
    )


@pytest.mark.parametrize(
    "make",
    [
        Shard,
        lambda: Rows(lambda self, i: self.shard[i], shard=Shard()),
        lambda: Rows(shard_in_a_dict, kept={"number": None}),
        lambda: Rows(shard_that_evicts, kept={}),
        shard_in_a_closure,
        frames,
    ],
)
def test_state_that_the_first_samples_leave_alone(make):
    dataset = make()
    assert dataset[0] == 0
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))
    assert not any(COMPANY)


@pytest.mark.parametrize(
    "write",
    [
        "self.first[:] = start",
        "self.first[len(self.first) - 1, ...] = start",
        "buffer = self.first; buffer[:1] += start - buffer[0]",
        "self.first += start - self.first",
        "self.first.fill(start)",
        "np.add(start, 0, out=self.first)",
    ],
)
def test_an_array_that_only_later_samples_write(write):
    scope = {"__name__": "script", "np": np, "pause": pause}
    lines = "start = i // 8 * 8", f"if start != self.first[0]: {write}", "pause()"
    exec("\n ".join(("def read(self, i):", *lines, "return self.first[0] + i % 8")), scope)
    dataset = Rows(scope["read"], first=np.zeros(1, int))
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))
    assert not any(COMPANY)


def test_a_method_that_loading_never_calls_may_write():
    class Settings:
        def set_epoch(self, epoch):
            self.epoch = epoch

    settings = Settings()
    settings.set_epoch(0)
    dataset = Rows(lambda self, i: cached(self, i) + self.all.epoch, cache={}, all=settings)
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))
    assert any(COMPANY)


def test_each_stream_has_its_own_reader():
    class Stream(data.IterableDataset):
        def __init__(self):
            self.shard = Shard()

        def __iter__(self):
            for number in range(data.get_worker_info().id, SIZE // 8, 3):
                self.shard.fetch(number)
                yield from (self.shard.rows[i] for i in range(8))

    assert sorted(epoch(data.DataLoader(Stream(), 2, num_workers=3))) == list(range(SIZE))


def test_a_share_in_a_global_is_refused():
    def init(id):
        global SHARE
        SHARE = id

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(SHARE, SIZE, 2))

    with pytest.raises(ValueError, match="sets the global SHARE"):
        epoch(data.DataLoader(Stream(), num_workers=2, worker_init_fn=init))


def test_the_log_names_what_is_shared_once(files, caplog):
    loader = data.DataLoader(data.Subset(scratch([0]), range(4)), num_workers=2)
    assert epoch(loader) == epoch(loader) == [0, 1, 2, 3]
    (message,) = caplog.messages
    assert message.endswith("loading a sample changes dataset.dataset.place")


@pytest.mark.parametrize("make", [closed_over, lambda files: over(files.open("rb"))])
def test_a_dataset_may_be_read_in_the_middle_of_its_epoch(make, files):
    dataset = make(files)
    loader = data.DataLoader(dataset, 4, num_workers=1)
    assert [(x.tolist(), dataset[7]) for x in loader] == [
        (list(range(i, i + 4)), 7) for i in range(0, SIZE, 4)
    ]


def test_a_cache_stays_shared_and_the_files_of_workers_are_closed(files):
    dataset = Rows(cached, cache={}, file=files.open())
    before = len(os.listdir("/proc/self/fd"))
    epoch(data.DataLoader(dataset, 4, num_workers=3))
    assert len(dataset.cache) == SIZE
    assert len(os.listdir("/proc/self/fd")) <= before
    assert not dataset.file.closed


def test_a_file_that_each_worker_opens_replaces_a_shared_one(files):
    def reopen(id):
        data.get_worker_info().dataset.file = io.StringIO(TEXT)

    loader = data.DataLoader(over(compressed(files)), 4, num_workers=3, worker_init_fn=reopen)
    assert epoch(loader) == list(range(SIZE))
    assert any(COMPANY)


def test_workers_that_synchronise_themselves_are_left_to_it():
    dataset = Rows(lambda self, i: self.barrier.wait(30), barrier=threading.Barrier(2))
    assert sum(epoch(data.DataLoader(dataset, 4, num_workers=2))) == SIZE // 2


def counted(self, index):
    with self.lock:
        self.counts.append(index)
    return read_row(self.file, index)


@pytest.mark.parametrize("lock", [threading.Lock, threading.RLock, threading.Event])
def test_a_lock_does_not_vouch_for_other_state(lock, files):
    dataset = Rows(counted, lock=threading.Lock(), other=lock(), counts=[], file=files.open("r+b"))
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))
    dataset = Rows(lambda self, i: through(self.place, 0, i), lock=lock(), place=np.zeros(1))
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))


def test_a_lock_does_not_keep_workers_apart(files):
    dataset = Rows(counted, lock=threading.Lock(), counts=[], file=files.open("rb"))
    assert epoch(data.DataLoader(dataset, 4, num_workers=3)) == list(range(SIZE))
    assert any(COMPANY)


def test_workers_that_wait_for_one_another_may_not_share_a_file(files):
    def read(self, index):
        self.barrier.wait(30)
        return read_row(self.file, index)

    dataset = Rows(read, barrier=threading.Barrier(2), file=files.open("r+b"))
    with pytest.raises(ValueError, match=r"cannot take turns, but .*dataset\.file"):
        epoch(data.DataLoader(dataset, 4, num_workers=2))


def test_a_stream_with_a_lock_gives_each_row_once_or_is_refused(files):
    def rows(stream):
        stream.lock = threading.Lock()
        return sorted(epoch(data.DataLoader(stream, 5, num_workers=3)))

    assert rows(Stream(range(SIZE))) == rows(Stream(range(SIZE), False)) == list(range(SIZE))
    with pytest.raises(ValueError, match=r"would all change dataset\.rows"):
        rows(Stream(files.open()))


class Stream(data.IterableDataset):
    def __init__(self, rows, split=True, shuffle=False):
        self.rows, self.split, self.shuffle = rows, split, shuffle

    def __iter__(self):
        if self.shuffle:
            random.Random(0).shuffle(self.rows)
        info = data.get_worker_info() if self.split else SimpleNamespace(id=0, num_workers=1)
        return map(int, itertools.islice(self.rows, info.id, None, info.num_workers))


@pytest.mark.parametrize("split", [True, False])
def test_a_stream_gives_each_row_once(split, files):
    for rows in (files.open(), range(SIZE)):
        loader = data.DataLoader(Stream(rows, split), 5, num_workers=3)
        assert sorted(epoch(loader)) == sorted(epoch(loader)) == list(range(SIZE))


def test_streams_that_would_disturb_each_other_are_refused(files):
    for stream in (Stream(compressed(files)), Stream(list(range(SIZE)), shuffle=True)):
        with pytest.raises(ValueError, match=r"dataset\.rows.*in __iter__"):
            epoch(data.DataLoader(stream, 5, num_workers=2))


class Unusual(data.IterableDataset):
    def __init__(self, rows, **attributes):
        vars(self).update(attributes, rows=rows)

    def __iter__(self):
        return iter(self.rows(self, data.get_worker_info().id))


def shuffled_in_place(self, id):
    np.random.default_rng(0).shuffle(self.kept)
    return self.kept[id::2]


def through_a_buffer(self, id):
    for row in range(id, SIZE, 2):
        self.kept.append(row)
        if len(self.kept) > 3:
            yield self.kept.pop(0)
    yield from self.kept


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (shuffled_in_place, np.arange(SIZE)),
        (through_a_buffer, []),
        (lambda self, id: itertools.islice(self.kept, id, None, 2), iter(range(SIZE))),
    ],
)
def test_streams_may_not_share_an_order_a_buffer_or_an_iterator(rows, kept):
    with pytest.raises(ValueError, match=r"dataset\.kept.*in __iter__"):
        epoch(data.DataLoader(Unusual(rows, kept=kept), 2, num_workers=2))


def test_a_share_may_be_set_deep_in_the_dataset():
    def init(id):
        dataset = data.get_worker_info().dataset
        dataset.options["start"], dataset.helper.start = id, id

    def rows(self, id):
        return range(self.options["start"] + self.helper.start - id, SIZE, 2)

    stream = Unusual(rows, options={"start": 0}, helper=SimpleNamespace())
    assert sorted(epoch(data.DataLoader(stream, 2, num_workers=2, worker_init_fn=init))) == list(
        range(SIZE)
    )
    assert (stream.options, vars(stream.helper)) == ({"start": 0}, {})


class Shuffled(data.IterableDataset):
    def __init__(self, noisy):
        self.generator, self.noisy = np.random.default_rng(0), noisy

    def __iter__(self):
        info = data.get_worker_info()
        if self.noisy:
            return (self.generator.integers(2**62) for _ in range(8))
        return iter(self.generator.permutation(SIZE)[info.id :: info.num_workers])


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_streams_generator_may_serve_its_samples_but_not_its_split(batch_size):
    loader = data.DataLoader(Shuffled(noisy=True), batch_size, num_workers=2)
    assert len(set(epoch(loader) + epoch(loader))) == 32
    with pytest.raises(ValueError, match=r"dataset\.generator at its start"):
        epoch(data.DataLoader(Shuffled(noisy=False), batch_size, num_workers=2))


def seed_all(seed):
    for function in (random.seed, np.random.seed, ft.random.seed):
        function(seed % 2**32)


def seeding_a_worker(id):
    seed_all(data.get_worker_info().seed)


DRAWS = {
    "ft": lambda self, i: ft.random.randint(0, 2**62).item(),
    "numpy": lambda self, i: np.random.randint(2**62),
    "python": lambda self, i: random.getrandbits(62),
    "Generator": lambda self, i: self.generators[0].integers(2**62),
    "RandomState": lambda self, i: self.generators[1].randint(2**62),
    "Random": lambda self, i: self.generators[2].getrandbits(62),
}


@pytest.mark.parametrize("init", [None, seeding_a_worker])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_never_repeat_but_a_seeded_run_does(name, init):
    def run():
        seed_all(0)
        generators = np.random.default_rng(0), np.random.RandomState(1), random.Random(1)
        draw = DRAWS[name]
        dataset = Rows(lambda self, i: pause() or draw(self, i), generators=generators)
        loader = data.DataLoader(dataset, 4, num_workers=3, worker_init_fn=init)
        return [
            value
            for batch in itertools.chain(loader, loader)
            for value in (*batch.tolist(), draw(dataset, 0))
        ]

    drawn = run()
    assert len(set(drawn)) == len(drawn)
    if init or name not in ("numpy", "python"):
        assert run() == drawn


@pytest.mark.parametrize("name", ["ft", "numpy", "python"])
def test_seeding_in_a_worker_does_not_restart_the_programs_numbers(name):
    draw = DRAWS[name]
    for loader in (
        data.DataLoader(Rows(draw), 16, num_workers=2, worker_init_fn=seed_all),
        data.DataLoader(Rows(lambda self, i: seed_all(i) or i), 16, num_workers=2),
    ):
        drawn = [draw(None, 0) for _ in itertools.chain(loader, loader)]
        assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize("workers", [0, 3])
def test_one_seed_gives_an_image_and_its_mask_one_draw(workers):
    grid, crop = ft.arange(10_000).reshape(100, 100), T.RandomCrop(1)

    def pair(self, index):
        seed, parts = random.getrandbits(32), []
        for _ in range(2):
            seed_all(seed)
            pause()
            parts.append([crop(grid).item(), np.random.randint(2**62)])
        return np.array(parts)

    pairs = np.array(epoch(data.DataLoader(Rows(pair), 4, num_workers=workers)))
    np.testing.assert_array_equal(pairs[:, 0], pairs[:, 1])
    assert len(set(pairs[:, 0, 1])) == SIZE


def test_ranks_that_are_seeded_alike_augment_differently():
    grid, crop = ft.arange(10_000).reshape(100, 100), T.RandomCrop(1)
    dataset = Rows(lambda self, i: crop(grid).item())
    first, second = (
        epoch(data.DataLoader(dataset, 4, sampler=sampler, generator=0))
        for sampler in (data.DistributedSampler(dataset, 2, rank) for rank in range(2))
    )
    assert first != second


def test_a_folder_of_images_loads_side_by_side(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    for i in range(8):
        pytest.importorskip("PIL.Image").new("RGB", (9, 9)).save(tmp_path / f"a/{i}.png")
    steps = [T.RandomResizedCrop(4), T.ColorJitter(0.1), T.ToTensor(), T.Normalize(0.5, 0.5)]
    part, _ = data.random_split(data.ImageFolder(tmp_path, T.Compose(steps)), [6, 2])
    assert [len(x) for x, _ in data.DataLoader(part, 2, num_workers=2)] == [2, 2, 2]
    assert not caplog.records
