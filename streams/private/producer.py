"""What aiokafka's producer lacks."""

from aiokafka import AIOKafkaProducer


async def close_unflushed(producer: AIOKafkaProducer) -> None:
    """stop() without its flush, which never ends while the broker is away."""
    producer._closed = True
    try:
        await producer._sender.close()
    finally:
        await producer.client.close()
