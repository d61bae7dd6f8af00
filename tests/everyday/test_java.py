"""The real Maven and Gradle, against a repository with libraries, a snapshot and a plugin."""

import hashlib
import subprocess
import zipfile

import pytest

from enforcer.protocol.trust_stores import JAVA_RECIPE, completed
from enforcer.user.lib.planning.package_indexes import expand
from tests.everyday.file_mirror import (
    BASIC,
    LOGIN,
    SECRET,
    FileMirror,
    assert_secret_stays_outside,
    output,
    outputs,
    unchanged,
    zipped,
)
from tests.everyday.programs import installed

pytestmark = pytest.mark.timeout(900)

QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
MOJO = """
public class List extends org.apache.maven.plugin.AbstractMojo {
    private java.util.List<String> jars;
    public void execute() {
        for (String jar : jars.subList(1, jars.size()))
            System.out.println(new java.io.File(jar).getName());
    }
}"""
PLUGIN = """<plugin>
<groupId>com.corp.plugins</groupId><artifactId>list-maven-plugin</artifactId><version>1.0</version>
<goalPrefix>list</goalPrefix><mojos><mojo><goal>jars</goal><implementation>List</implementation>
<requiresDependencyResolution>compile</requiresDependencyResolution>
<instantiationStrategy>per-lookup</instantiationStrategy>
<parameters><parameter><name>jars</name><type>java.util.List</type></parameter></parameters>
<configuration><jars default-value="${project.compileClasspathElements}"/></configuration>
</mojo></mojos></plugin>"""
SNAPSHOT = (
    """<snapshot><timestamp>20240101.120000</timestamp><buildNumber>1</buildNumber></snapshot>"""
)


def pom(group, artifact, version, dependencies=()):
    def coordinates(*values):
        return "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format(
            *values
        )

    listed = "".join(f"<dependency>{coordinates(*e.split(':'))}</dependency>" for e in dependencies)
    own = coordinates(group, artifact, version)
    start = "<project><modelVersion>4.0.0</modelVersion>"
    return f"{start}{own}<dependencies>{listed}</dependencies></project>"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    directory, java = tmp_path_factory.mktemp("plugin"), installed("java")
    (directory / "List.java").write_text(MOJO)
    command = [java / "bin/javac", "--release=8", "-proc:none", "-cp", f"{java}/opt/maven/lib/*"]
    subprocess.run([*command, "List.java"], cwd=directory, check=True, capture_output=True)
    code = (directory / "List.class").read_bytes()
    return zipped({"List.class": code, "META-INF/maven/plugin.xml": PLUGIN})


@pytest.fixture
def mirror(workspace, plugin):
    files = {}

    def publish(group, artifact, version, jar=None):
        directory = f"{group.replace('.', '/')}/{artifact}"
        stamped = version.replace("SNAPSHOT", "20240101.120000-1")
        name = f"{directory}/{version}/{artifact}-{stamped}"
        files[f"{name}.pom"] = pom(group, artifact, version)
        files[f"{name}.jar"] = jar or zipped({"name": artifact})
        versions = f"<release>{version}</release><versions><version>{version}</version></versions>"
        metadata = "<metadata><versioning>{}</versioning></metadata>"
        files[f"{directory}/maven-metadata.xml"] = metadata.format(versions)
        files[f"{directory}/{version}/maven-metadata.xml"] = metadata.format(SNAPSHOT)

    for artifact, version in {"warm": "1.0", "cold": "1.0", "nightly": "2-SNAPSHOT"}.items():
        publish("com.corp", artifact, version)
    publish("org.other", "other", "1.0")
    publish("com.corp.plugins", "list-maven-plugin", "1.0", plugin)
    prefix = "<prefix>list</prefix><artifactId>list-maven-plugin</artifactId>"
    files["com/corp/plugins/maven-metadata.xml"] = (
        f"<metadata><plugins><plugin>{prefix}</plugin></plugins></metadata>"
    )
    with FileMirror(workspace, BASIC) as server:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            server.files[f"/repo/{name}"] = data
            server.files[f"/repo/{name}.sha1"] = hashlib.sha1(data).hexdigest().encode()
        server.stored.add("/repo/com/corp/cold/1.0/cold-1.0.jar")
        server.flags += ["--credential", f"{server.site}=env:LOGIN"]
        yield server


@pytest.fixture
def bare(user, mirror):
    """Runs the user's scripts outside, where Java has to be told to trust the mirror."""
    user.environment["PATH"] = f"{installed('java')}/bin:{user.environment['PATH']}"
    store = user.write(
        user.outside / "cacerts", completed(JAVA_RECIPE + mirror.ca.path.read_bytes())
    )
    trusting = {"JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={store}"}
    return lambda script: output(user.bare(script, env=trusting))


NEW = ["com.corp:cold:[1,2)", "com.corp:nightly:2-SNAPSHOT"]


def test_maven(user, mirror, bare):
    def listing(*dependencies):
        project = pom("app", "app", "1", dependencies)
        return f"cd $(mktemp -d) && echo '{project}' >pom.xml && mvn -q -B -C list:jars"

    user.environment["MAVEN_OPTS"] = f"{QUICK} -Dcorp.password={SECRET}"
    settings = f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
        <!-- before: <password>{SECRET}</password> -->
        <pluginGroups><pluginGroup>com.corp.plugins</pluginGroup></pluginGroups>
        <servers><server>
            <id>corp</id><username>me</username><password>{SECRET}</password>
        </server></servers>
        <mirrors><mirror>
            <id>corp</id><mirrorOf>*</mirrorOf><url>{mirror.url}/repo</url>
        </mirror></mirrors>
        <profiles><profile><id>corp</id>
            <properties><sonar.token>{SECRET}</sonar.token></properties>
            <repositories><repository>
                <id>all</id><url>https://unused.example</url>
            </repository></repositories>
        </profile></profiles>
        <activeProfiles><activeProfile>corp</activeProfile></activeProfiles>
    </settings>"""
    user.write(user.home / ".m2/settings.xml", settings)
    warm, new = listing("com.corp:warm:1.0"), listing(*NEW)
    expected = "cold-1.0.jar\nnightly-2-SNAPSHOT.jar"
    granted = {"flags": mirror.flags, "env": {"LOGIN": LOGIN}}
    assert bare(warm) == "warm-1.0.jar"

    with unchanged(user.home / ".m2"):
        assert output(user.run(warm)) == "warm-1.0.jar"
        assert user.journal("denied") == []
        assert "--grant 'maven.download mvn'" in user.run(new).stderr
        runs = [user.start(new, "maven.download mvn package=com.corp*", **granted) for _ in "12"]
        assert outputs(runs) == [expected] * 2
        assert output(user.run(new)) == expected
        other = listing("org.other:other:1.0")
        refused = user.run(other, "maven.download mvn package=com.corp*", **granted)
        assert f"'maven.download {mirror.url}/repo/ package=org.other:other'" in refused.stderr
        assert not any("other" in path for path in mirror.paths())
        assert_secret_stays_outside(user)
    mirror.stored.clear()
    assert bare(new) == expected


def gradle_listing(*dependencies, command="gradle"):
    build = f"""configurations {{ libraries }}
        dependencies {{ libraries({", ".join(f'"{each}"' for each in dependencies)}) }}
        def jars = configurations.libraries
        tasks.register("jars") {{ doLast {{ jars.each {{ println it.name }} }} }}"""
    return f"touch settings.gradle && echo '{build}' >build.gradle && {command} -q jars"


def test_gradle(user, mirror, bare):
    properties = f"corpUrl={mirror.url}/repo\ncorpUsername=me\ncorpPassword={SECRET}\n"
    properties += f"org.gradle.daemon=false\norg.gradle.jvmargs={QUICK}\n"
    user.write(user.home / ".gradle/gradle.properties", properties)
    script = f"""def uploadToken = '{SECRET}'
        allprojects {{ repositories {{ maven {{
            name = 'corp'; url = corpUrl; credentials(PasswordCredentials)
        }} }} }}
        assert uploadToken != null"""
    user.write(user.home / ".gradle/init.d/corp.gradle", script)
    warm, new = gradle_listing("com.corp:warm:1.0"), gradle_listing(*NEW)
    expected = "cold-1.0.jar\nnightly-2-SNAPSHOT.jar"
    granted = {"flags": mirror.flags, "env": {"LOGIN": LOGIN}}
    assert bare(warm) == "warm-1.0.jar"

    with unchanged(user.home / ".gradle"):
        assert output(user.run(warm, "write ./")) == "warm-1.0.jar"
        assert user.journal("denied") == []
        assert "--grant 'maven.download gradle'" in user.run(new, "write ./").stderr
        elsewhere = f"cd $(mktemp -d) && {new}"
        runs = [user.start(elsewhere, "maven.download gradle", **granted) for _ in "12"]
        assert outputs(runs) == [expected] * 2
        assert output(user.run(new, "write ./")) == expected
        assert_secret_stays_outside(user)
    mirror.stored.clear()
    assert bare(new) == expected


def test_a_gradle_wrapper_beside_the_hosts_daemon(user, mirror, bare):
    """Gradle's home is elsewhere, Gradle is not on PATH, and the daemon has a JDK of its own."""
    java, home = installed("java"), user.outside / "gradle home"
    user.environment |= {"GRADLE_USER_HOME": str(home), "PATH": "/usr/bin:/bin"}
    properties = f"org.gradle.java.home={java}/lib/jvm\norg.gradle.jvmargs={QUICK}\n"
    user.write(home / "gradle.properties", properties)
    login = f'credentials {{ username = "me"; password = "{SECRET}" }}'
    repository = f'maven {{ url = "{mirror.url}/repo"; {login} }}'
    user.write(home / "init.gradle", f"allprojects {{ repositories {{ {repository} }} }}")
    user.write("settings.gradle")
    (install,) = java.glob("share/gradle-*")
    with zipfile.ZipFile(archive := user.outside / "gradle.zip", "w") as zipping:
        for path in (install, *install.rglob("*")):
            zipping.write(path, path.relative_to(install.parent))
    gradle = f"JAVA_HOME={java}/lib/jvm {java}/bin/gradle -q"
    try:
        bare(f"{gradle} wrapper --gradle-distribution-url file://{archive}; {gradle} --stop")
        assert bare(gradle_listing("com.corp:warm:1.0", command="./gradlew")) == "warm-1.0.jar"
        archive.unlink()
        script = gradle_listing("com.corp:warm:1.0", NEW[0], command="./gradlew")
        granted = {"flags": mirror.flags, "env": {"LOGIN": LOGIN}}
        with unchanged(home / "caches/modules-2", home / "wrapper"):
            ran = user.run(script, "write ./", "maven.download gradle", **granted)
            assert output(ran) == "warm-1.0.jar\ncold-1.0.jar"
            assert user.journal("denied") == []
        mirror.stored.clear()
        assert bare(script) == "warm-1.0.jar\ncold-1.0.jar"
    finally:
        user.bare(f"{gradle} --stop")


def test_with_no_settings_each_names_its_built_in_repositories(workspace):
    environment = {"HOME": str(workspace), "PATH": f"{installed('java')}/bin"}
    (central,) = expand("maven.download mvn", environment, None)
    gradles = expand("maven.download gradle", environment, None)
    assert len(gradles) == 3
    assert f"{central}/" in gradles
