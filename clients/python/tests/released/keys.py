from abide_client import Client


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


with Client() as client:
    agent = client.create(key="sums", tools=[add])
    result = agent.send("Please add 2 and 3", key="second").wait()
    print(result.status, result.text)
