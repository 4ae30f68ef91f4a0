# shellcheck shell=bash
# Sourced by compat/run: Java, kcat and franz-go over SASL_SSL and mutual TLS, and Kafka's tools as the administrator.

# The output of the command after $1 must have that text, and the command must succeed.
expect() {
  local output
  output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] && return
  printf '%s\nshould have succeeded with: %s\n%s\n' "${*:2}" "$1" "$output" >&2
  return 1
}

# The output of the command after $1 must have that text, and the command must fail.
expect_refusal() {
  local output
  ! output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] && return
  printf '%s\nshould have failed with: %s\n%s\n' "${*:2}" "$1" "$output" >&2
  return 1
}

# Writes $1.key and $1.crt for the subject $2, and both to $1.pem. Further arguments go to `openssl req`.
make_certificate() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 1 -keyout "$1.key" -out "$1.crt" -subj "$2" "${@:3}" 2>openssl.log
  cat "$1.key" "$1.crt" >"$1.pem"
}

# Sets `sasl_address` and `mutual_address`, and stops the broker when the shell ends.
start_secured_broker() {
  local signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  make_certificate ca /CN=ca
  make_certificate stranger /CN=stranger
  make_certificate broker /CN=broker "${signed[@]}" -addext subjectAltName=IP:127.0.0.1,DNS:localhost
  make_certificate carol /O=Shop/CN=carol "${signed[@]}"
  cat >server.properties <<PROPERTIES
listeners=SASL_SSL://127.0.0.1:0,SSL://127.0.0.1:0
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.crt
ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
  user_admin="admin-secret" user_alice="alice-secret" user_bob="bob-secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin
group.initial.rebalance.delay.ms=0
PROPERTIES
  mkfifo announcement
  "$1" serve server.properties --ignore-environment --data-dir data >announcement 2>broker.log &
  # shellcheck disable=SC2064 # The id must be taken now.
  trap "kill $! && wait $!; cat broker.log >&2" EXIT
  read -r _ _ _ _ sasl_address _ mutual_address _ <announcement
}

# Each client takes an authority's file, a mechanism, a user and a password, and then what to do.

with_java() {
  local module=scram.Scram
  [[ $2 != PLAIN ]] || module=plain.Plain
  printf '%s\n' security.protocol=SASL_SSL ssl.truststore.type=PEM "ssl.truststore.location=$1" "sasl.mechanism=$2" \
    "sasl.jaas.config=org.apache.kafka.common.security.${module}LoginModule required username=\"$3\" password=\"$4\";" \
    >client.properties
  "$launcher" "$5" --bootstrap-server "$sasl_address" --command-config client.properties "${@:6}"
}

with_kcat() {
  local kcat=(kcat -b "$sasl_address" -X security.protocol=SASL_SSL -X "ssl.ca.location=$1" -X "sasl.mechanism=$2")
  kcat+=(-X "sasl.username=$3" -X "sasl.password=$4" -t "$5")
  timeout 60 "${kcat[@]}" -P <<<"from kcat" && timeout 60 "${kcat[@]}" -C -o -1 -c 1
}

with_franz-go() {
  "$franz_go" "$sasl_address" "$@"
}

as_admin() {
  with_java ca.crt PLAIN admin admin-secret "$@"
}

manage_with_kafkas_tools() {
  local mechanism
  expect Created as_admin topics --create --topic orders
  for mechanism in SCRAM-SHA-256 SCRAM-SHA-512; do
    expect Completed as_admin configs --alter --user alice --add-config "$mechanism=[iterations=8192,password=alice-secret]"
  done
  expect Completed as_admin configs --alter --user alice --add-config producer_byte_rate=1048576
  expect SCRAM-SHA-512=iterations=8192 as_admin configs --describe --user alice
  expect producer_byte_rate=1048576 as_admin configs --describe --user alice
  expect User:alice as_admin acls --add --allow-principal User:alice --allow-principal User:CN=carol,O=Shop \
    --producer --consumer --topic orders --group billing
  expect 'principal=User:CN=carol,O=Shop, host=*, operation=WRITE' as_admin acls --list --topic orders
}

try_kcat_and_franz_go() {
  local client mechanism
  for client in kcat franz-go; do
    for mechanism in PLAIN SCRAM-SHA-256 SCRAM-SHA-512; do
      expect "from $client" "with_$client" ca.crt "$mechanism" alice alice-secret orders
      expect_refusal 'invalid credentials' "with_$client" ca.crt "$mechanism" alice wrong orders
    done
    expect_refusal certificate "with_$client" stranger.crt PLAIN alice alice-secret orders
  done
  expect_refusal 'Topic authorization failed' with_kcat ca.crt PLAIN bob bob-secret orders
  expect_refusal AUTHORIZATION_FAILED with_franz-go ca.crt PLAIN bob bob-secret orders

  local mutual=(timeout 60 kcat -b "$mutual_address" -X security.protocol=SSL -X ssl.ca.location=ca.crt -t orders -C -c 1)
  expect 'from kcat' "${mutual[@]}" -X ssl.certificate.location=carol.crt -X ssl.key.location=carol.key
  expect_refusal SSL "${mutual[@]}" -X ssl.certificate.location=stranger.crt -X ssl.key.location=stranger.key
}

try_java() {
  local alice=(with_java ca.crt SCRAM-SHA-512 alice alice-secret)
  expect '' "${alice[@]}" console-producer --topic orders --sync <<<"from Java"
  expect 'from Java' with_java ca.crt SCRAM-SHA-256 alice alice-secret \
    console-consumer --topic orders --group billing --from-beginning --max-messages 7 --timeout-ms 60000
  expect_refusal SaslAuthenticationException with_java ca.crt SCRAM-SHA-512 alice wrong topics --list
  expect_refusal SslAuthenticationException with_java stranger.crt PLAIN alice alice-secret topics --list
  expect_refusal TopicAuthorizationException with_java ca.crt PLAIN bob bob-secret topics --create --topic other

  printf '%s\n' security.protocol=SSL ssl.{trust,key}store.type=PEM ssl.truststore.location=ca.crt \
    ssl.keystore.location=carol.pem >carol.properties
  expect orders "$launcher" topics --bootstrap-server "$mutual_address" --command-config carol.properties --list
}

take_rights_away() {
  expect Completed as_admin configs --alter --user alice --delete-config SCRAM-SHA-256
  expect_refusal 'invalid credentials' with_kcat ca.crt SCRAM-SHA-256 alice alice-secret orders
  expect '' as_admin acls --remove --force --allow-principal User:alice --operation Write --topic orders
  expect_refusal 'Topic authorization failed' with_kcat ca.crt SCRAM-SHA-512 alice alice-secret orders
}

# Takes the spool binary, compat/kafka, the franz-go program and a folder to make. Run it in a shell of its own.
check_security() {
  local spool launcher=$2 franz_go=$3 sasl_address mutual_address
  spool=$(readlink -f "$1")
  mkdir "$4"
  cd "$4" || return
  start_secured_broker "$spool"
  manage_with_kafkas_tools
  try_kcat_and_franz_go
  try_java
  take_rights_away
  if [[ $(<broker.log) == *-secret* ]]; then
    echo "The broker's log holds a password" >&2
    return 1
  fi
  echo 'Java, kcat and franz-go over SASL_SSL; users, ACLs and quotas by Kafka'\''s tools'
}
