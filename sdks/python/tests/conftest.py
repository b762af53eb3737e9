import uuid
from collections.abc import AsyncIterator, Iterator

import pytest
from support import TOKEN, Server

from actormesh import AsyncClient, Client


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    running = Server(tmp_path_factory.mktemp("mesh"))
    yield running
    running.kill()


@pytest.fixture(scope="session")
def strict(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    settings = {
        "runtime": {"limits": {"eventBytes": 4096, "bodyBytes": 16_384}},
        "security": {"gate": {"principals": [{"name": "shop", "token": TOKEN}]}},
    }
    running = Server(tmp_path_factory.mktemp("strict"), settings)
    yield running
    running.kill()


@pytest.fixture
async def mesh(server: Server) -> AsyncIterator[AsyncClient]:
    async with AsyncClient(server.url) as client:
        yield client


@pytest.fixture
def blocking(server: Server) -> Iterator[Client]:
    with Client(server.url) as client:
        yield client


@pytest.fixture
def name() -> str:
    """For a topic or an agent of this test's own."""
    return f"test-{uuid.uuid4().hex}"
