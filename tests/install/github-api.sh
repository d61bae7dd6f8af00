# GitHub's published GraphQL schema and REST description. The second unpacks to 400 MB, so only
# the file for github.com is read, and only a digest of it is kept.
digest=$(realpath "$(dirname "$0")/github_routes.py")
mkdir "$1" && cd "$1"
npm pack --silent @octokit/graphql-schema@16.0.0 @octokit/openapi@24.0.0 >/dev/null
tar xzOf octokit-graphql-schema-*.tgz package/schema.json >schema.json
tar xzOf octokit-openapi-*.tgz package/generated/api.github.com.json | python3 "$digest" >routes.json
rm ./*.tgz
