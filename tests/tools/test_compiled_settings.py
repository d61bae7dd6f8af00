"""What a run gets of the settings of cargo, go, Maven and Gradle."""

import tomllib
from xml.etree import ElementTree

CARGO = """\ufeff[registry]
token = "SECRET"
global-credential-providers = [
    "cargo:token-from-stdout echo SECRET",
]
[registries]
a = { index = "sparse+https://me:SECRET@a.example/", token = 'SECRET', credential-provider = "x" }
b = { credential-provider = ["x", "SECRET"], index = "sparse+https://b.example/" }
c.secret-key = "SEC\\"SECRET"
[http]
proxy = "proxy.example:3128"
[env]
API_TOKEN = { value = "SECRET", force = true }
TOKENIZER = "fast"
"""
MAVEN = """<settings>
    <!-- <password>SECRET</password> -->
    <proxies/>
    <servers>
        <server><configuration><httpHeaders><value>SECRET</value></httpHeaders></configuration></server>
    </servers>
    <profiles><profile><properties>
        <gpg.passphrase>
            <![CDATA[SECRET]]>
        </gpg.passphrase>
        <nvdApiKey>SECRET</nvdApiKey><gpg.keyname>kept</gpg.keyname>
    </properties></profile></profiles>
</settings>"""
PROPERTIES = """# oldPassword=SECRET
systemProp.https.proxyHost=proxy.example
systemProp.javax.net.ssl.trustStore=/company.jks
org.gradle.jvmargs=-Xmx2g -Dhttps.proxyPassword=SECRET
gpr.key = SECRET
signingKey=SECRET\\
  SECRET
author=kept
"""
SCRIPT = """val token: String = "SECRET"
credentials { username 'me'; password 'SECRET' }
credentials(HttpHeaderCredentials) { name = "Private-Token"; value = "SECRET" }
password = System.getenv("REPO_PASSWORD") ?: "SECRET"
if (token == "none" || map.containsKey("token")) password = "${property("repoPassword")}"
"""
FILES = {
    ".cargo/config.toml": CARGO,
    ".config/go/env": "GOPROXY=https://me:SECRET@a.example,direct\nGOAUTH=echo SECRET\n",
    ".m2/settings.xml": MAVEN,
    ".mavenrc": 'export REPO_TOKEN=SECRET MAVEN_OPTS="-Xmx1g -Drepo.password=SECRET"\n',
    ".gradle/gradle.properties": PROPERTIES,
    ".gradle/init.d/company.gradle": SCRIPT,
}


def test_settings_come_without_their_secrets_and_stay_valid(user):
    for name, text in FILES.items():
        user.write(user.home / name, text.replace("\n", "\r\n"))
    for program in ("cargo", "go"):
        user.write(user.home / "bin" / program, mode=0o755)
    variables = {"PATH": f"{user.home}/bin:/usr/bin", "GRADLE_OPTS": "-Xss1m -Da.token=SECRET"}
    script = (
        f'cd; for file in {" ".join(FILES)}; do cat $file; printf "\\0"; done; echo $GRADLE_OPTS'
    )
    shown = user.run(script, env=variables).stdout
    cargo, go, maven, mavenrc, properties, init_script, options = shown.split("\0")

    assert "SECRET" not in shown
    assert tomllib.loads(cargo.removeprefix("\ufeff")) == {
        "registry": {"token": ""},
        "registries": {
            "a": {"index": "sparse+https://a.example/", "token": ""},
            "b": {"index": "sparse+https://b.example/"},
            "c": {"secret-key": ""},
        },
        "http": {},
        "env": {"API_TOKEN": {"value": "", "force": True}, "TOKENIZER": "fast"},
    }
    assert go.split() == ["GOPROXY=https://a.example,direct"]
    assert "".join(ElementTree.fromstring(maven).itertext()).split() == ["kept"]
    assert mavenrc.strip() == 'export REPO_TOKEN= MAVEN_OPTS="-Xmx1g "'
    kept = ["org.gradle.jvmargs=-Xmx2g", "gpr.key", "=", "signingKey=", "author=kept"]
    assert properties.split() == kept
    assert init_script == SCRIPT.replace("SECRET", "")
    assert options == "-Xss1m\n"


def test_mavens_repository_is_where_the_settings_outside_comments_say(user):
    setting = "<localRepository>{}</localRepository>".format
    comment = f"<!-- {setting('/path/to/local/repo')} -->"
    for place in (user.home / ".m2/repository", user.outside / "jars"):
        user.write(place / "library", "warm")
        own = setting(place) if place.name == "jars" else ""
        user.write(user.home / ".m2/settings.xml", f"<settings>{comment}{own}{comment}</settings>")
        assert user.run(["cat", place / "library"]).stdout == "warm"
