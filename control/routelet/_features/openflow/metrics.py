"""The metrics of the switch's tables, and of its controllers."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, by_field, family


def _collect(scrape: Scrape) -> Iterator[Metric]:
    yield from by_field(
        "table",
        [(each.table, each) for each in scrape.stats.flow_tables],
        flows=("flows", "Flows in one of the switch's tables"),
        flow_lookups_total=("lookups", "Frames that it was searched for"),
        flow_matches_total=("matches", "Frames that matched one of its flows"),
    )
    channel = scrape.status.openflow
    standalone = [(channel.standalone,)] if channel else []
    yield family("openflow_standalone", "1 while the switch does without a controller", "", standalone)
    yield from by_field(
        "address",
        [(each.address, each) for each in channel.controllers] if channel else [],
        openflow_connected=("connected", "Connections that are open"),
        openflow_connections_total=("connections", "Connections made"),
        openflow_messages_total=("received", "Messages received"),
        openflow_refused_messages_total=("refused", "Messages that got an error"),
        openflow_packet_ins_total=("packet_ins", "Packet-ins sent"),
        openflow_lost_packet_ins_total=("lost_packet_ins", "Packet-ins that a controller was too slow for"),
    )


METRICS = {"openflow": _collect}
