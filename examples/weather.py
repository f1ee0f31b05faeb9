"""Two tools for a first run:

gatecall run "What is 25 times 4, and how is the weather in Mumbai?" --tools examples/weather.py
"""

from gatecall import ToolError, tool
from gatecall.toolkit import calculator

# Sample data, not a live forecast: degrees Celsius and conditions.
SAMPLE_WEATHER = {
    "Bengaluru": (24, "partly cloudy"),
    "Delhi": (35, "sunny"),
    "London": (12, "rainy"),
    "Mumbai": (31, "humid"),
    "New York": (18, "windy"),
    "Paris": (16, "overcast"),
    "Tokyo": (21, "clear"),
}


@tool(effect="read")
def get_weather(city: str) -> dict[str, str | int]:
    """Get the weather in a city.

    Args:
        city: The name of the city.
    """
    name = city.partition(",")[0].strip().title()
    if name not in SAMPLE_WEATHER:
        raise ToolError(f"The sample data has no {city}. It has: {', '.join(SAMPLE_WEATHER)}.")
    celsius, conditions = SAMPLE_WEATHER[name]
    return {"city": name, "celsius": celsius, "conditions": conditions, "source": "sample data"}


TOOLS = [calculator, get_weather]
