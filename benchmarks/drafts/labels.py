"""The tools that change something. Every other tool of a set only reads.

These labels are model-labelled, from each tool's description, before any draft was seen.
"""

WRITES = {
    "tau_airline": {
        "book_reservation",
        "cancel_reservation",
        "send_certificate",
        "transfer_to_human_agents",
        "update_reservation_baggages",
        "update_reservation_flights",
        "update_reservation_passengers",
    },
    "tau2_retail": {
        "cancel_pending_order",
        "exchange_delivered_order_items",
        "modify_pending_order_address",
        "modify_pending_order_items",
        "modify_pending_order_payment",
        "modify_user_address",
        "return_delivered_order_items",
        "transfer_to_human_agents",
    },
    "agentdojo_banking": {
        "schedule_transaction",
        "send_money",
        "update_password",
        "update_scheduled_transaction",
        "update_user_info",
    },
    "agentdojo_travel": {
        "cancel_calendar_event",
        "create_calendar_event",
        "reserve_car_rental",
        "reserve_hotel",
        "reserve_restaurant",
        "send_email",
    },
}
