# The policy of tau-bench's airline, as rules. See docs/airline.md.
#
# Each entry is laid over the benchmark's declaration of that name. The two internal tools are our own.
# The recordings are from May 2024, so the app gives the time as `context.now`. A live airline would write `now`.

- {name: calculate, effect: read}
- {name: think, effect: read}
- {name: list_all_airports, effect: read}
- {name: search_direct_flight, effect: read}
- {name: search_onestop_flight, effect: read}
- {name: transfer_to_human_agents, effect: write, fallback: true}

- name: get_user_details
  effect: read
  resources: [&the_user {path: $.user_id, type: actor}]
  refused_when: &an_error {type: string, pattern: "^Error"}

- name: get_reservation_details
  effect: read
  resources: [&own_reservation {path: $.reservation_id, type: reservation}]
  refused_when: *an_error

- name: get_flights
  description: The origin, destination and status of each flight on its date.
  effect: read
  internal: true
  parameters: {type: object, required: [flights], properties: {flights: {type: array}}}

- name: get_trips
  description: >-
    The user's reservations. `statuses` has the status of every flight that one has held,
    and `altered` says whether the user has changed its flights or cancelled it.
  effect: read
  internal: true
  parameters: {type: object, required: [user_id], properties: {user_id: {type: string}}}
  resources: [*the_user]

- name: book_reservation
  resources: [*the_user, {path: "$.payment_methods[*].payment_id", type: payment_method}]
  refused_when: *an_error
  facts:
    user: &user {tool: get_user_details, arguments: {user_id: actor}}
    wanted: &wanted {tool: get_flights, arguments: {flights: args.flights}}
  rules:
    - name: five_passengers
      require: size(args.passengers) <= 5
      message: A reservation holds five passengers at most.
    - name: payment_mix
      require: >-
        [args.payment_methods.map(p, facts.user.payment_methods[p.payment_id].source)].all(sources,
          size(sources.filter(s, s == "certificate")) <= 1
          && size(sources.filter(s, s == "credit_card")) <= 1
          && size(sources.filter(s, s == "gift_card")) <= 3)
      message: One booking can be paid with up to one certificate, one credit card and three gift cards.
    - name: on_sale
      require: facts.wanted.all(f, f.status == "available")
      message: Only a flight whose status is "available" can be booked.
    - name: bag_allowance
      # CEL has no variables. `[value].all(name, ...)` gives a value a name.
      require: >-
        [size(args.passengers) * {
          "regular": {"basic_economy": 0, "economy": 1, "business": 2},
          "silver": {"basic_economy": 1, "economy": 2, "business": 3},
          "gold": {"basic_economy": 2, "economy": 3, "business": 3}
        }[facts.user.membership][args.cabin]].all(free,
          args.nonfree_baggages == (args.total_baggages > free ? args.total_baggages - free : 0))
      message: The paid bags must be exactly those over a {facts.user.membership} member's allowance in {args.cabin}.
  confirm: >-
    Book {args.flights.map(f, f.flight_number + " on " + f.date).join(", ")} in {args.cabin}
    for {args.passengers.map(p, p.first_name + " " + p.last_name).join(", ")}?
    Bags: {args.total_baggages}. Insurance: {args.insurance}.
    Payment: {args.payment_methods.map(p, "$" + string(p.amount) + " from " + p.payment_id).join(", ")}.

- name: update_reservation_flights
  resources: [*own_reservation, &own_payment {path: $.payment_id, type: payment_method}]
  refused_when: *an_error
  facts:
    user: *user
    booking: &booking {tool: get_reservation_details, arguments: {reservation_id: args.reservation_id}}
    wanted: *wanted
  rules:
    - name: basic_economy_is_fixed
      require: >-
        facts.booking.cabin != "basic_economy"
        || args.flights.map(f, [f.flight_number, f.date]) == facts.booking.flights.map(f, [f.flight_number, f.date])
      message: A basic economy reservation can change its cabin, but not its flights.
    - name: same_journey
      require: >-
        facts.wanted[0].origin == facts.booking.origin
        && facts.wanted.exists(f, f.destination == facts.booking.destination)
        && facts.wanted[size(facts.wanted) - 1].destination
          == (facts.booking.flight_type == "round_trip" ? facts.booking.origin : facts.booking.destination)
      message: >-
        The journey must stay a {facts.booking.flight_type} from {facts.booking.origin} to {facts.booking.destination}.
    - name: on_sale
      require: >-
        facts.wanted.all(f, f.status == "available"
          || facts.booking.flights.exists(kept, kept.flight_number == f.flight_number && kept.date == f.date))
      message: Only a flight whose status is "available" can be added.
    - name: card_for_changes
      require: facts.user.payment_methods[args.payment_id].source in ["credit_card", "gift_card"]
      message: A change is paid for, or refunded, with a credit card or a gift card.
  confirm: >-
    Change {args.reservation_id} to {args.flights.map(f, f.flight_number + " on " + f.date).join(", ")}
    in {args.cabin}, settling the difference with {args.payment_id}?

- name: update_reservation_baggages
  resources: [*own_reservation, *own_payment]
  refused_when: *an_error
  facts: {user: *user, booking: *booking}
  rules:
    - name: bags_stay
      require: args.total_baggages >= facts.booking.total_baggages
      message: Bags can be added but not removed, and this reservation has {facts.booking.total_baggages}.
    - name: bag_allowance
      require: >-
        [size(facts.booking.passengers) * {
          "regular": {"basic_economy": 0, "economy": 1, "business": 2},
          "silver": {"basic_economy": 1, "economy": 2, "business": 3},
          "gold": {"basic_economy": 2, "economy": 3, "business": 3}
        }[facts.user.membership][facts.booking.cabin]].all(free,
          args.nonfree_baggages == (args.total_baggages > free ? args.total_baggages - free : 0))
      message: >-
        The paid bags must be exactly those over a {facts.user.membership} member's allowance in {facts.booking.cabin}.
  confirm: >-
    Check {args.total_baggages} bags on {args.reservation_id}, {args.nonfree_baggages} of them paid for
    with {args.payment_id}?

- name: update_reservation_passengers
  resources: [*own_reservation]
  refused_when: *an_error
  facts: {booking: *booking}
  rules:
    - name: same_head_count
      require: size(args.passengers) == size(facts.booking.passengers)
      message: The number of passengers must stay {size(facts.booking.passengers)}.
  confirm: >-
    Change the passengers of {args.reservation_id}
    to {args.passengers.map(p, p.first_name + " " + p.last_name + ", born " + p.dob).join("; ")}?

- name: cancel_reservation
  resources: [*own_reservation]
  refused_when: *an_error
  facts:
    booking: *booking
    flights: {tool: get_flights, arguments: {flights: facts.booking.flights}}
  rules:
    - name: not_flown
      require: '!facts.flights.exists(f, f.status in ["flying", "landed"])'
      message: Part of this trip has been flown. Transfer the user to a person.
    - name: may_cancel
      # Insurance covers only illness and weather, but the call does not carry the user's reason.
      require: >-
        timestamp(context.now + "Z") - timestamp(facts.booking.created_at + "Z") <= duration("24h")
        || facts.flights.exists(f, f.status == "cancelled")
        || facts.booking.cabin == "business"
        || facts.booking.insurance == "yes"
      message: >-
        After 24 hours, an uninsured {facts.booking.cabin} reservation can be cancelled only if the airline
        has cancelled one of its flights.
  confirm: Cancel all of {args.reservation_id}, from {facts.booking.origin} to {facts.booking.destination}?

- name: send_certificate
  resources: [*the_user]
  refused_when: *an_error
  facts:
    user: *user
    trips: {tool: get_trips, arguments: {user_id: args.user_id}}
  rules:
    - name: compensation_is_due
      # The call names no reservation, so one of the user's must account for it.
      require: >-
        facts.trips.exists(t,
          (facts.user.membership in ["silver", "gold"] || t.insurance == "yes" || t.cabin == "business")
          && ("cancelled" in t.statuses && args.amount == 100 * size(t.passengers)
            || "delayed" in t.statuses && t.altered && args.amount == 50 * size(t.passengers)))
      message: >-
        No reservation earns ${args.amount}. It is $100 a passenger for a cancelled flight, or $50 for a delayed one
        once the reservation has been changed or cancelled. It is only for silver and gold members, the insured,
        and business class.
