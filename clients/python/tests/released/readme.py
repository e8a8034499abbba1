from abide_client import Client


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


with Client() as client:  # ABIDE_URL, ABIDE_TOKEN
    print(client.create(tools=[add]).send("Please add 2 and 3").wait().text)
