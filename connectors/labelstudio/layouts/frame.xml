<View idAttr="hitl-{project_token}">
  <Style>{style}</Style>
  <View className="columns">
    <View className="picture">
      <View className="veil"><Choices name="reveal" toName="image" value="$form.veil" choice="multiple"/></View>
      <View className="veiled">
        <Image name="image" value="$image" zoom="true" zoomControl="true" rotateControl="false" maxWidth="100%" defaultZoom="fit"/>
      </View>
    </View>
    <View className="questions">
      {controls}
      <View className="aside">
        <Choices name="trouble" toName="image" choice="single" showInline="true">
          <Choice value="The image did not load" alias="broken" hotkey="alt+0"/>
          <Choice value="Report this image" alias="reported" hotkey="alt+x" hint="Tick this and submit. Nobody else will be shown it, and it does not count against you."/>
        </Choices>
      </View>
    </View>
  </View>
</View>
